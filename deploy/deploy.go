// Package deploy holds the manifests for `berth install`.
package deploy

import _ "embed"

// Install is install.yaml.
//
//go:embed install.yaml
var Install string
