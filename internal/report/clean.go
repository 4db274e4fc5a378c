package report

import (
	"reflect"

	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/result"
)

// cleaned copies a report with all its text made safe, so that no format and no
// later field can miss that. Nil lists become empty, which spares readers of the
// JSON a null.
func cleaned(r *result.Report) *result.Report {
	clean := *r
	clean.FormatVersion = result.FormatVersion
	cleanInPlace(reflect.ValueOf(&clean).Elem())
	return &clean
}

// cleanInPlace replaces what the value points to, and does not write through it.
func cleanInPlace(value reflect.Value) {
	switch value.Kind() {
	case reflect.String:
		value.SetString(safetext.Clean(value.String()))
	case reflect.Struct:
		for _, field := range value.Fields() {
			if field.CanSet() {
				cleanInPlace(field)
			}
		}
	case reflect.Pointer:
		if !value.IsNil() {
			own := reflect.New(value.Type().Elem())
			own.Elem().Set(value.Elem())
			cleanInPlace(own.Elem())
			value.Set(own)
		}
	case reflect.Slice:
		own := reflect.MakeSlice(value.Type(), value.Len(), value.Len())
		reflect.Copy(own, value)
		for i := range own.Len() {
			cleanInPlace(own.Index(i))
		}
		value.Set(own)
	default: // The rest hold no free text.
	}
}
