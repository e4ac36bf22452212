package schedule

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Fault is a kind of fault.
type Fault string

// Faults of the control plane, which may cost no request.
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

// layer says which faults can strike together: one of the control plane, and one of a node.
type layer int

const (
	ofControlPlane layer = iota
	ofNode
	// ofNodeAlone is for a fault that Berth needs the operator to deal with.
	ofNodeAlone
)

// kind is what the schedule knows of a Fault.
type kind struct {
	fault Fault
	// name chooses the fault on the command line.
	name  string
	layer layer
	// shortestHold outlasts the time that Berth may take over the fault. It is zero if any hold does.
	shortestHold time.Duration
	// provider is that of the site that the fault needs, if it needs one that is not builtin.
	provider string
	// atOnce is the change without which the fault does no harm, if there is one.
	atOnce Action
}

func kinds() []kind {
	// The first outlasts the 15 s for which a Ready address may be dark. The second also leaves time to start and stop proxies.
	const outlastsDark, outlastsRollout = 25 * time.Second, 50 * time.Second
	return []kind{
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
		{fault: HangKubeProxy, name: "hang-kube-proxy", layer: ofNodeAlone, shortestHold: outlastsRollout, atOnce: Roll},
		{fault: StaleKubeProxy, name: "stale-kube-proxy", layer: ofNodeAlone, shortestHold: outlastsRollout, atOnce: AddClaim},
		{fault: IsolatePods, name: "isolate-pods", layer: ofNode, shortestHold: outlastsDark},
		{fault: HangNginx, name: "hang-nginx", layer: ofNode, shortestHold: outlastsDark, provider: Nginx},
		{fault: HangTraefik, name: "hang-traefik", layer: ofNode, shortestHold: outlastsDark, provider: Traefik},
		{fault: CutPeers, name: "cut-peers", layer: ofNodeAlone, shortestHold: outlastsDark},
		{fault: CutOneWay, name: "cut-one-way", layer: ofNodeAlone, shortestHold: outlastsDark},
		{fault: StandbyCannotReceive, name: "standby-cannot-receive", layer: ofNodeAlone, shortestHold: outlastsDark},
		{fault: HolderCannotReceive, name: "holder-cannot-receive", layer: ofNodeAlone, shortestHold: outlastsDark},
		{fault: HolderCannotSend, name: "holder-cannot-send", layer: ofNode, shortestHold: outlastsDark},
		{fault: LosePackets, name: "lose-packets", layer: ofNode, shortestHold: outlastsDark},
	}
}

// kindsOf gives the kinds of the chosen faults, or every kind if none is chosen.
func kindsOf(chosen []Fault) []kind {
	return slices.DeleteFunc(kinds(), func(k kind) bool { return len(chosen) > 0 && !slices.Contains(chosen, k.fault) })
}

// ParseFaults reads names that are separated by commas. An empty text chooses none.
func ParseFaults(text string) ([]Fault, error) {
	var names []string
	for _, k := range kinds() {
		names = append(names, k.name)
	}
	var chosen []Fault
	for name := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("there is no fault named %q; choose from %s", name, strings.Join(names, ", "))
		}
		chosen = append(chosen, kinds()[i].fault)
	}
	return chosen, nil
}

// LeftOut names the faults that none of the rounds has, among the chosen ones or else among all.
func LeftOut(rounds []Round, chosen []Fault) []string {
	var names []string
	for _, k := range kindsOf(chosen) {
		if !slices.ContainsFunc(rounds, func(r Round) bool { return slices.Contains(r.Faults, k.fault) }) {
			names = append(names, k.name)
		}
	}
	return names
}
