// Package deploy embeds Berth's manifests in the CLI. `berth install` applies Install, and `berth validate` checks files
// against CRDs. `make generate` writes both, from the Helm chart in the folder chart and from the types in api/v1.
package deploy

import "embed"

// Install is the text of install.yaml, which is the Helm chart rendered with its default values.
//
//go:embed install.yaml
var Install string

// CRDs has a file for each of Berth's kinds, named chart/files/crds/GROUP_PLURAL.yaml.
//
//go:embed chart/files/crds/*.yaml
var CRDs embed.FS
