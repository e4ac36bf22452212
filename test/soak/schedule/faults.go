package schedule

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Fault is a kind of fault.
type Fault string

// Faults of the control plane. No request may fail because of them.
const (
	KillOperator Fault = "kill the leading operator"
	CutOperator  Fault = "cut the leading operator off from the API server"
	CutFeed      Fault = "cut speakers and proxies off from other nodes' operators"
	KillAPI      Fault = "power off the API server"
	CutAPI       Fault = "cut the API server off from the nodes"
)

// Faults of the node that holds an address.
const (
	KillSpeaker   Fault = "kill the holder's speaker"
	KillProxy     Fault = "kill the holder's proxy"
	KillNode      Fault = "power off the holder"
	PullCable     Fault = "pull the holder's cable"
	Partition     Fault = "cut the holder off from its peer and the client"
	CutHeartbeats Fault = "block heartbeats"
)

// Partial faults, in which a node goes on showing some sign of health.
const (
	HangKubeProxy        Fault = "hang the holder's kube-proxy"
	StaleKubeProxy       Fault = "cut both nodes' kube-proxies off from the API server"
	IsolatePods          Fault = "cut the holder's pods off from other nodes' pods"
	HangNginx            Fault = "hang the workers of the holder's nginx"
	HangTraefik          Fault = "hang the holder's Traefik"
	CutPeers             Fault = "cut the holder and its peer off from each other"
	CutOneWay            Fault = "drop what the holder sends to its peer"
	StandbyCannotReceive Fault = "drop everything that is sent to the standby"
	HolderCannotReceive  Fault = "drop everything that is sent to the holder"
	HolderCannotSend     Fault = "drop everything that the holder sends"
	LosePackets          Fault = "lose 30% of the packets on the holder's link"
)

// layer decides which faults can be injected together: one of the control plane, and one of a node.
type layer int

const (
	ofControlPlane layer = iota
	ofNode
	// ofNodeAlone is a node fault that is never paired, because Berth needs the operator to recover from it.
	ofNodeAlone
)

// faultSpec describes how to schedule a Fault.
type faultSpec struct {
	fault Fault
	// name chooses the fault on the command line.
	name  string
	layer layer
	// minDuration is longer than Berth may take to react to the fault. It is zero if any duration is enough.
	minDuration time.Duration
	// provider is the provider that the target must run. It is empty for the builtin provider.
	provider string
	// atOnce is the change without which the fault does no harm, if there is one.
	atOnce Action
}

func faultSpecs() []faultSpec {
	// outlastsOutage is longer than the 15 s for which a Ready address may go unanswered. outlastsRollout also leaves
	// time to start and stop proxies.
	const outlastsOutage, outlastsRollout = 25 * time.Second, 50 * time.Second
	return []faultSpec{
		{fault: KillOperator, name: "kill-operator", layer: ofControlPlane},
		{fault: CutOperator, name: "cut-operator", layer: ofControlPlane},
		{fault: CutFeed, name: "cut-feed", layer: ofControlPlane},
		{fault: KillAPI, name: "kill-api", layer: ofControlPlane},
		{fault: CutAPI, name: "cut-api", layer: ofControlPlane},
		{fault: KillSpeaker, name: "kill-speaker", layer: ofNode},
		{fault: KillProxy, name: "kill-proxy", layer: ofNode},
		{fault: KillNode, name: "kill-node", layer: ofNode},
		{fault: PullCable, name: "pull-cable", layer: ofNode},
		{fault: Partition, name: "partition", layer: ofNode},
		{fault: CutHeartbeats, name: "cut-heartbeats", layer: ofNode},
		{fault: HangKubeProxy, name: "hang-kube-proxy", layer: ofNodeAlone, minDuration: outlastsRollout, atOnce: Roll},
		{fault: StaleKubeProxy, name: "stale-kube-proxy", layer: ofNodeAlone, minDuration: outlastsRollout, atOnce: AddClaim},
		{fault: IsolatePods, name: "isolate-pods", layer: ofNode, minDuration: outlastsOutage},
		{fault: HangNginx, name: "hang-nginx", layer: ofNode, minDuration: outlastsOutage, provider: Nginx},
		{fault: HangTraefik, name: "hang-traefik", layer: ofNode, minDuration: outlastsOutage, provider: Traefik},
		{fault: CutPeers, name: "cut-peers", layer: ofNodeAlone, minDuration: outlastsOutage},
		{fault: CutOneWay, name: "cut-one-way", layer: ofNodeAlone, minDuration: outlastsOutage},
		{fault: StandbyCannotReceive, name: "standby-cannot-receive", layer: ofNodeAlone, minDuration: outlastsOutage},
		{fault: HolderCannotReceive, name: "holder-cannot-receive", layer: ofNodeAlone, minDuration: outlastsOutage},
		{fault: HolderCannotSend, name: "holder-cannot-send", layer: ofNode, minDuration: outlastsOutage},
		{fault: LosePackets, name: "lose-packets", layer: ofNode, minDuration: outlastsOutage},
	}
}

// specsOf returns the specs of the chosen faults, or every spec if no fault is chosen.
func specsOf(chosen []Fault) []faultSpec {
	return slices.DeleteFunc(faultSpecs(), func(k faultSpec) bool { return len(chosen) > 0 && !slices.Contains(chosen, k.fault) })
}

// ParseFaults reads names that are separated by commas. An empty text chooses none.
func ParseFaults(text string) ([]Fault, error) {
	var names []string
	for _, k := range faultSpecs() {
		names = append(names, k.name)
	}
	var chosen []Fault
	for name := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("there is no fault named %q; choose from %s", name, strings.Join(names, ", "))
		}
		chosen = append(chosen, faultSpecs()[i].fault)
	}
	return chosen, nil
}

// LeftOut names the chosen faults that occur in none of the rounds. If chosen is empty, it considers every fault.
func LeftOut(rounds []Round, chosen []Fault) []string {
	var names []string
	for _, k := range specsOf(chosen) {
		if !slices.ContainsFunc(rounds, func(r Round) bool { return slices.Contains(r.Faults, k.fault) }) {
			names = append(names, k.name)
		}
	}
	return names
}
