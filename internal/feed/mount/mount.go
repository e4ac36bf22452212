// Package mount names the folders and files through which a pod finds the feed. The operator writes these names into
// pod specs. Speakers and proxies read the files.
package mount

// SourceDir is a folder with the three files named here: the feed's address, the certificates to trust, and the pod's
// token.
const (
	SourceDir   = "/var/run/berth/feed"
	AddressFile = "address"
	CAFile      = "ca.crt"
	TokenFile   = "token"
)

// StateDir is the tmpfs on which a pod keeps its last state from the feed.
const StateDir = "/var/run/berth/state"

// Audience is the audience of a pod's token for the feed. The API server does not accept a token with this audience as
// a login.
const Audience = "berth-feed"
