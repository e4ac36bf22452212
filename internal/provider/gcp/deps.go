package gcp

import (
	_ "github.com/google/uuid"
	_ "github.com/santhosh-tekuri/jsonschema/v6"
	_ "golang.org/x/crypto/x509roots/fallback"
	_ "golang.org/x/oauth2/google"
	_ "google.golang.org/api/compute/v1"
)
