package gcp

import (
	"context"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
)

// signer is an http.RoundTripper that adds an access token to each request. Unlike the oauth2 library's transport, it
// fetches a token within the request's context, and discards a token that Google refuses.
type signer struct {
	base  *http.Transport
	fetch func(context.Context) (*oauth2.Token, error)
	token atomic.Pointer[oauth2.Token]
}

// newSigner returns a signer that uses the service account key, or workload identity if that is enabled and there is
// no key.
func newSigner(workloadIdentity bool, credentials remoteapi.Credentials) (*signer, error) {
	s := &signer{base: &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: 10 * time.Second,
		IdleConnTimeout:     time.Minute,
		MaxIdleConnsPerHost: 4,
	}}
	if len(credentials.CA) > 0 {
		s.base.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !s.base.TLSClientConfig.RootCAs.AppendCertsFromPEM(credentials.CA) {
			return nil, fault.New(remoteapi.ReasonCredentials, "ca.crt in the class's Secret holds no certificate").
				WithRemedy("store the CA there as PEM, or remove ca.crt")
		}
	}
	if workloadIdentity && len(credentials.ServiceAccountKey) == 0 {
		s.fetch = workloadIdentityToken
		return s, nil
	}
	// Only service account keys are accepted, since other credential types can name a program to run or a file to
	// send. The parser's error is not shown, since it may quote the key.
	config, err := google.JWTConfigFromJSON(credentials.ServiceAccountKey, compute.ComputeScope)
	if err != nil || config.Email == "" || !isRSA(config.PrivateKey) || !isHTTPS(config.TokenURL) {
		return nil, fault.New(remoteapi.ReasonCredentials,
			"credentials.json in the class's Secret is not a key of type service_account, with an RSA key and an https token_uri").
			WithRemedy("store the file that `gcloud iam service-accounts keys create` writes")
	}
	s.fetch = func(ctx context.Context) (*oauth2.Token, error) { return config.TokenSource(ctx).Token() }
	return s, nil
}

// isRSA reports whether text is a PEM RSA private key, in PKCS #8 or PKCS #1 form.
func isRSA(text []byte) bool {
	block, _ := pem.Decode(text)
	if block == nil {
		return false
	}
	key, _ := x509.ParsePKCS8PrivateKey(block.Bytes) // If this fails, the key may be PKCS #1.
	_, isPKCS8RSA := key.(*rsa.PrivateKey)
	_, err := x509.ParsePKCS1PrivateKey(block.Bytes)
	return isPKCS8RSA || err == nil
}

// workloadIdentityToken fetches a token with the operator's own default credentials.
func workloadIdentityToken(ctx context.Context) (*oauth2.Token, error) {
	found, err := google.FindDefaultCredentials(ctx, compute.ComputeScope)
	if err != nil {
		return nil, err
	}
	return found.TokenSource.Token()
}

func noRedirect(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

// errNoToken replaces the oauth2 library's error, which may quote the token server's reply.
var errNoToken = errors.New("no access token")

func (s *signer) RoundTrip(request *http.Request) (*http.Response, error) {
	token, err := s.validToken(request.Context())
	if err != nil {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, err
	}
	request = request.Clone(request.Context())
	token.SetAuthHeader(request)
	response, err := s.base.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		s.token.CompareAndSwap(token, nil)
	}
	return response, err
}

// validToken returns the cached token, or fetches a new one if the cached token is missing or expired.
func (s *signer) validToken(ctx context.Context) (*oauth2.Token, error) {
	if token := s.token.Load(); token.Valid() {
		return token, nil
	}
	transport := &tokenTransport{ctx: ctx, base: s.base}
	token, err := s.fetch(context.WithValue(ctx, oauth2.HTTPClient, &http.Client{
		Transport:     transport,
		CheckRedirect: noRedirect,
	}))
	switch {
	case err == nil:
		s.token.Store(token)
		return token, nil
	case transport.err != nil:
		return nil, transport.err
	case transport.status == http.StatusTooManyRequests || transport.status >= http.StatusInternalServerError:
		return nil, &googleapi.Error{Code: transport.status}
	}
	return nil, errNoToken
}

// tokenTransport sends the oauth2 library's token request with a context. It also records the status and error, since
// the library reports them only as text.
type tokenTransport struct {
	ctx    context.Context
	base   http.RoundTripper
	status int
	err    error
}

func (c *tokenTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.base.RoundTrip(request.WithContext(c.ctx))
	c.err = err
	if err == nil {
		c.status = response.StatusCode
	}
	return response, err
}
