package result

// Shard is one part of a run that was split among machines.
type Shard struct {
	// Index counts from 1 to Count.
	Index int `json:"index"`
	Count int `json:"count"`
	// Run is a digest of the scenarios and options, which all the shards of a run share.
	Run string `json:"run"`
	// Trials are those of the whole run, each with at most one fix. Those of other shards have no outcome.
	Trials []Scenario `json:"trials"`
}
