package gce

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	tokenPath = "/token"
	email     = "berth@simulated.iam.gserviceaccount.com"
	// TokenPrefix starts every access token, so that a test can look for a leak.
	TokenPrefix = "ya29.simulated-"
)

// account is the simulated service account.
type account struct {
	key *rsa.PrivateKey
	pem []byte
}

func newAccount() (*account, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return &account{key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})}, err
}

// keyFile returns the account's key in the JSON form that gcloud writes.
func (a *account) keyFile(tokenURL string) []byte {
	file, _ := json.Marshal(map[string]string{ // Strings always encode.
		"type":           "service_account",
		"project_id":     ProjectID,
		"private_key_id": "1",
		"private_key":    string(a.pem),
		"client_email":   email,
		"token_uri":      tokenURL,
	})
	return file
}

// isValidAssertion reports whether a JWT was signed by the account for this audience, is unexpired, and asks for a
// scope that covers Compute Engine.
func (a *account) isValidAssertion(assertion, audience string) bool {
	parts := strings.Split(assertion, ".")
	if len(parts) != 3 {
		return false
	}
	// A part that fails to decode also fails verification below.
	payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
	signature, _ := base64.RawURLEncoding.DecodeString(parts[2])
	digest := sha256.Sum256([]byte(parts[0] + "." + parts[1]))
	var claims struct {
		Iss, Aud, Scope string
		Iat, Exp        int64
	}
	if rsa.VerifyPKCS1v15(&a.key.PublicKey, crypto.SHA256, digest[:], signature) != nil ||
		json.Unmarshal(payload, &claims) != nil {
		return false
	}
	validLifetime := claims.Exp > time.Now().Unix() && claims.Exp-claims.Iat <= 3600
	return claims.Iss == email && claims.Aud == audience && validLifetime &&
		slices.ContainsFunc(strings.Fields(claims.Scope), func(scope string) bool {
			return scope == "https://www.googleapis.com/auth/compute" || scope == "https://www.googleapis.com/auth/cloud-platform"
		})
}

// issueToken answers an OAuth token request, which exchanges a signed JWT for an access token.
func (p *Project) issueToken(r *http.Request) (int, Resource) {
	if r.PostFormValue("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer" ||
		!p.account.isValidAssertion(r.PostFormValue("assertion"), p.api.URL+tokenPath) {
		return http.StatusBadRequest, Resource{
			"error":             "invalid_grant",
			"error_description": "Invalid JWT: " + r.PostFormValue("assertion"),
		}
	}
	token := TokenPrefix + rand.Text()
	p.tokens[token] = true
	return http.StatusOK, Resource{"access_token": token, "token_type": "Bearer", "expires_in": 3599}
}

// RevokeTokens invalidates all access tokens that have been issued. The key can still get new ones.
func (p *Project) RevokeTokens() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.tokens)
}
