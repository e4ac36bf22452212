package speakerapi

// Takeover is why a speaker took an address. The values are those of a metric's label.
type Takeover string

// These are the causes of a takeover. With the first three, the address did not move from another node. The others say
// what happened to the previous holder. docs/reference/metrics.md explains each cause.
const (
	TakeoverVacant        Takeover = "vacant"
	TakeoverResumed       Takeover = "resumed"
	TakeoverReplaced      Takeover = "speaker_replaced"
	TakeoverWentSilent    Takeover = "went_silent"
	TakeoverStopped       Takeover = "speaker_stopped"
	TakeoverUnlisted      Takeover = "unlisted"
	TakeoverLinkLost      Takeover = "link_lost"
	TakeoverNoProxy       Takeover = "no_proxy"
	TakeoverNoEndpoint    Takeover = "no_endpoint"
	TakeoverFewerBackends Takeover = "fewer_backends"
	TakeoverHandedOver    Takeover = "handed_over"
)

// Takeovers lists every cause.
func Takeovers() []Takeover {
	return []Takeover{
		TakeoverVacant, TakeoverResumed, TakeoverReplaced, TakeoverWentSilent, TakeoverStopped,
		TakeoverUnlisted, TakeoverLinkLost, TakeoverNoProxy, TakeoverNoEndpoint, TakeoverFewerBackends, TakeoverHandedOver,
	}
}
