package safetext

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestACommandThatOnlyNamesASecretStaysIntact(t *testing.T) {
	commands := []string{
		`grep -q '^NAME' FILE || exit 1; echo 'done'`, `grep "NAME" FILE && echo "present"`, `grep -v 'NAME' FILE > 'new'`,
		`sh -c "grep \"NAME\" FILE && echo \"present\""`, `sh -c "grep -c 'NAME' FILE"`, `grep -E '^NAME.+' FILE`,
		`sed -i '/^NAME/d' FILE`, `sed -i /NAME/d FILE`, `sed -e '/^a/d' -e '/NAME/d' FILE`, `sed -n 's/^NAME//p' FILE`,
		`sed -i 's|^NAME.*||' FILE`, `sed -i "s/^NAME.*/NAME$new/" FILE`, `sed -i 's/^NAME/#&/' FILE`, `awk '/^NAME/{print $2}' FILE`,
		`read -p "NAME" answer; echo "ok"`, `echo "NAME"$value >> "$file"`, `echo 'NAME'"$value" >> 'file'`, `echo NAME$VALUE;sync`,
		`printf 'NAME%s\n' "$value" > FILE`, `case $line in NAME*) exit 1 ;; esac`, `["grep", "NAME", "file"]`,
	}
	for _, command := range commands {
		for _, name := range []string{"token:", "token: ", "K3S_TOKEN=", "password=", "Password: "} {
			text := strings.ReplaceAll(command, "NAME", name)
			assert.Equal(t, text, Mask(text))
		}
	}
	for _, text := range []string{
		`grep -q -- '--token' k3s.service`, `helm install a b --set-file auth.password=pw.txt`, `echo "token: missing" >&2`, `TOKEN=;sync`,
	} {
		assert.Equal(t, text, Mask(text))
	}
}

func TestOnlyTheSecretOfACommandIsMasked(t *testing.T) {
	for _, command := range []string{
		`echo token: @@ >> /etc/rancher/k3s/config.yaml`, `echo "agent-token: @@" | sudo tee -a FILE`, `printf 'a: b\nsecret: @@\n' > FILE`,
		`sed -i 's/^K3S_TOKEN=.*/K3S_TOKEN=@@/' FILE`, `sed -i 's|^token:.*|token: @@|' FILE`, `sed -i 's/TOKEN=@@/TOKEN=@@/g' FILE`,
		`sed -n 1p /etc/a; TOKEN=@@ sh`, `echo password: @@ > FILE`, `# token: @@`, `it can't use password='@@'`, `cannot use token: @@`,
		`with password: @@ user=bob`, `HTTP_PROXY=bob:@@@proxy.corp:3128 k3s`, `requirepass @@`,
	} {
		assert.Equal(t, strings.ReplaceAll(command, "@@", Masked), Mask(strings.ReplaceAll(command, "@@", "mysupersecret")))
	}
}
