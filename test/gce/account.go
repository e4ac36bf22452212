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

func (a *account) keyFile(tokenURL string) []byte {
	file, _ := json.Marshal(map[string]string{ // Strings always encode.
		"type": "service_account", "project_id": ProjectID, "private_key_id": "1", "private_key": string(a.pem), "client_email": email, "token_uri": tokenURL,
	})
	return file
}

func (a *account) signed(assertion, audience string) bool {
	parts := strings.Split(assertion, ".")
	if len(parts) != 3 {
		return false
	}
	// What does not decode does not verify.
	payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
	signature, _ := base64.RawURLEncoding.DecodeString(parts[2])
	digest := sha256.Sum256([]byte(parts[0] + "." + parts[1]))
	var claims struct {
		Iss, Aud, Scope string
		Iat, Exp        int64
	}
	return rsa.VerifyPKCS1v15(&a.key.PublicKey, crypto.SHA256, digest[:], signature) == nil && json.Unmarshal(payload, &claims) == nil &&
		claims.Iss == email && claims.Aud == audience && claims.Exp > time.Now().Unix() && claims.Exp-claims.Iat <= 3600 &&
		slices.ContainsFunc(strings.Fields(claims.Scope), func(scope string) bool {
			return scope == "https://www.googleapis.com/auth/compute" || scope == "https://www.googleapis.com/auth/cloud-platform"
		})
}

func (p *Project) grant(r *http.Request) (int, Resource) {
	if r.PostFormValue("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer" || !p.account.signed(r.PostFormValue("assertion"), p.api.URL+tokenPath) {
		return http.StatusBadRequest, Resource{"error": "invalid_grant", "error_description": "Invalid JWT: " + r.PostFormValue("assertion")}
	}
	token := TokenPrefix + rand.Text()
	p.tokens[token] = true
	return http.StatusOK, Resource{"access_token": token, "token_type": "Bearer", "expires_in": 3599}
}

// RevokeTokens ends the access tokens that have been given out. The key still gets new ones.
func (p *Project) RevokeTokens() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.tokens)
}
