package trials

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/result"
)

// ShardOf returns the shard that runs the trial with this index.
// It assigns trials round-robin, which spreads a slow scenario over all machines.
func ShardOf(trial, shards int) int { return trial%shards + 1 }

// ShardFlag is what a shard adds to the run's command.
func ShardFlag(index, count int) string { return fmt.Sprintf(" --shard=%d/%d", index, count) }

// Join makes one report of the shards of a run, or of whole runs of different scenarios.
// The trials of a missing shard get the outcome error.
func Join(parts []*result.Report) (joined *result.Report, missing []int, err error) {
	joined = &result.Report{FormatVersion: result.FormatVersion, Started: parts[0].Started}
	var versions, engines, commands []string
	ended := joined.Started
	for _, part := range parts {
		if part.Started.Before(joined.Started) {
			joined.Started = part.Started
		}
		if end := part.Started.Add(part.Duration.Duration()); end.After(ended) {
			ended = end
		}
		command := part.Command
		if part.Shard != nil {
			command = strings.TrimSuffix(command, ShardFlag(part.Shard.Index, part.Shard.Count))
		}
		versions, engines, commands = append(versions, part.Version), append(engines, part.Engine), append(commands, command)
		joined.Interrupted = joined.Interrupted || part.Interrupted
	}
	joined.Version, joined.Engine, joined.Command = joinUnique(versions, ", "), joinUnique(engines, ", "), joinUnique(commands, "\n")
	joined.Duration = result.SecondsOf(ended.Sub(joined.Started))
	if slices.ContainsFunc(parts, func(part *result.Report) bool { return part.Shard != nil }) {
		joined.Scenarios, missing, err = joinShards(parts)
	} else {
		joined.Scenarios, err = joinRuns(parts)
	}
	return joined, missing, err
}

func joinUnique(texts []string, separator string) string {
	return strings.Join(lists.Filter(lists.Unique(texts), func(text string) bool { return text != "" }), separator)
}

func joinRuns(runs []*result.Report) (scenarios []result.Scenario, err error) {
	for _, run := range runs {
		for _, s := range run.Scenarios {
			if slices.ContainsFunc(scenarios, func(other result.Scenario) bool { return other.Name == s.Name }) {
				return nil, fmt.Errorf("the scenario %s is in two of the reports, which are not shards of one run", s.Name)
			}
			scenarios = append(scenarios, s)
		}
	}
	return scenarios, nil
}

func joinShards(parts []*result.Report) (scenarios []result.Scenario, missing []int, err error) {
	first, shards := parts[0].Shard, map[int]*result.Shard{}
	for _, part := range parts {
		shard := part.Shard
		switch {
		case shard == nil || first == nil:
			return nil, nil, errors.New("some of the reports are shards, and some are whole runs")
		case shard.Index < 1 || shard.Index > shard.Count || shard.Count > len(shard.Trials):
			return nil, nil, fmt.Errorf("the report of shard %d/%d is damaged", shard.Index, shard.Count)
		case shard.Run != first.Run || shard.Count != first.Count || len(shard.Trials) != len(first.Trials):
			return nil, nil, fmt.Errorf("shards %d/%d and %d/%d are from different runs: their files, options or k3repro versions differ",
				first.Index, first.Count, shard.Index, shard.Count)
		case shards[shard.Index] != nil:
			return nil, nil, fmt.Errorf("shard %d/%d is given twice", shard.Index, shard.Count)
		}
		shards[shard.Index] = shard
	}
	all := slices.Clone(first.Trials)
	for place := range all {
		index := ShardOf(place, first.Count)
		if shard := shards[index]; shard != nil && shard.Trials[place].Outcome != "" {
			all[place] = shard.Trials[place]
			continue
		}
		all[place] = NotRun(all[place], fmt.Sprintf("shard %d/%d is missing", index, first.Count))
		missing = append(missing, index)
	}
	return Merge(all), lists.Unique(missing), nil
}
