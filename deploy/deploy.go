// Package deploy holds the manifests that `berth install` applies, and the CRDs that `berth validate` checks files against.
package deploy

import "embed"

// Install is install.yaml.
//
//go:embed install.yaml
var Install string

// CRDs has a file for each of Berth's kinds, named chart/files/crds/GROUP_PLURAL.yaml.
//
//go:embed chart/files/crds/*.yaml
var CRDs embed.FS
