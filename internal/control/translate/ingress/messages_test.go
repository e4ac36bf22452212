package ingress

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAnUnusableAnnotationDefaultIsToldItsRealCause(t *testing.T) {
	for key, want := range map[string][2]string{
		"nginx.ingress.kubernetes.io/proxy-body-size": {"the key has a prefix", "write proxy-body-size, with no prefix"},
		"proxy-body-sise": {
			"ingress-nginx has no annotation of that name", "correct or remove it (did you mean proxy-body-size?)",
		},
		"worker-processes":     {"ingress-nginx has no annotation of that name", "correct or remove it"},
		"hsts-max-ago":         {"ingress-nginx has no annotation of that name", "correct or remove it (did you mean hsts-max-age?)"},
		"enable-opentelemetry": {"the proxy makes no spans, but passes trace headers on", "remove the key, and trace in the backend"},
		"rewrite-target":       {"rewrite-target cannot have a default", "remove the key, and set the annotation on each Ingress that needs it"},
		"nginx.ingress.kubernetes.io/rewrite-target": {
			"rewrite-target cannot have a default", "remove the key, and set the annotation on each Ingress that needs it",
		},
	} {
		in := shopInput(t, "", "/admin")
		in.Targets[0].AnnotationDefaults = map[string]string{key: "true"}
		faults := Translate(in).Faults
		wantCause := `annotationDefaults key "` + key + `" cannot be used: ` + want[0]
		if len(faults) != 1 || faults[0].Cause != wantCause || faults[0].Remedy != want[1] {
			t.Errorf("got %v, want %s; %s", faults, wantCause, want[1])
		}
	}
}

func TestARefusedSnippetNamesItsDirectiveAndNoValue(t *testing.T) {
	for _, test := range []struct{ annotation, snippet, want string }{
		{"configuration-snippet", "add_header A b;\nrewrite ^/SECRET\n  / last;", "line 2: directive rewrite is not supported"},
		{"configuration-snippet", "proxy_cache_bypass SECRET;", "line 1: directive proxy_cache_bypass is not supported"},
		{"configuration-snippet", "if ($http_key != SECRET) { return 403; }", "line 1: directive if has a block"},
		{"server-snippet", "location /SECRET{ deny all; }", "line 1: directive location has a block, or a quote out of place"},
		{"configuration-snippet", "add_header SECRET;", "line 1: directive add_header has arguments that Berth cannot translate"},
		{"configuration-snippet", "add_header A SECRET", "line 1: directive add_header does not end with a semicolon"},
		{"configuration-snippet", "more_clear_headers SECRET-*;", "line 1: directive more_clear_headers has an option or a wildcard"},
		{"configuration-snippet", "add_header A $SECRET;",
			"line 1: directive add_header cannot be translated: it has a variable that Berth does not support"},
		{"auth-snippet", "add_header A SECRET;", "line 1: directive add_header changes the response, which an auth-snippet cannot do"},
		// An unquoted semicolon makes the rest of a value look like a directive.
		{"configuration-snippet", "proxy_set_header Cookie a=b; SECRET;", "line 1: an unknown directive is not supported"},
		{"configuration-snippet", "proxy_set_header Cookie a=b; secret_word;", "line 1: an unknown directive is not supported"},
	} {
		in := shopInput(t, "NGINX/auth-url: http://app/", "/admin")
		in.Ingresses[1].Annotations["nginx.ingress.kubernetes.io/"+test.annotation] = test.snippet
		var cause, remedy string
		for _, f := range Translate(in).Faults {
			if f.Reason == ReasonUnsupportedAnnotation {
				cause, remedy = f.Cause, f.Remedy
			}
		}
		if !strings.HasSuffix(cause, test.want) || remedy == "" || strings.Contains(strings.ToUpper(cause+remedy), "SECRET") {
			t.Errorf("%q: got the cause %q and the remedy %q, want %q", test.snippet, cause, remedy, test.want)
		}
	}
}

func TestAFaultNamesTheAnnotationThatCausesIt(t *testing.T) {
	for annotations, want := range map[string]string{
		`NGINX/canary: "true", NGINX/canary-by-header-value: v2`:     "it does nothing without canary-by-header; add what is missing",
		`NGINX/canary-by-header: A, NGINX/canary-by-header-value: b`: "value is ignored: it does nothing without canary; add what is missing",
		`NGINX/canary: "false", NGINX/canary-weight: "5"`:            "it does nothing while canary is off or cannot be applied",
		`NGINX/auth-type: digest, NGINX/auth-realm: Staff`:           "it does nothing while auth-type is off or cannot be applied",
		`NGINX/ssl-passthrough: "true"`:                              "since with ssl-passthrough the proxy sees no paths",
		`NGINX/ssl-passthrough: "true", berth.dev/replace-prefix: /`: "with ssl-passthrough the proxy cannot read requests",
	} {
		var messages []string
		for _, f := range Translate(shopInput(t, annotations, "/twin")).Faults {
			messages = append(messages, f.Message())
		}
		if !strings.Contains(strings.Join(messages, "\n"), want) {
			t.Errorf("%s: got %q, want %q", annotations, messages, want)
		}
	}
}

// The operator's cache empties a Secret's value if it is not a supported hash.
func TestAnAuthMapUserWithAnUnsupportedHashIsReported(t *testing.T) {
	for _, hash := range []string{"", "abJnggxhB/yWI"} {
		in := shopInput(t, "NGINX/auth-type: basic, NGINX/auth-secret: users, NGINX/auth-secret-type: auth-map", "/admin")
		in.Secrets = append(in.Secrets, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: in.Ingresses[1].Namespace, Name: "users"},
			Data:       map[string][]byte{"ann": []byte("{PLAIN}word\n"), "bob": []byte(hash)},
		})
		faults := Translate(in).Faults
		if len(faults) != 1 || faults[0].Closes ||
			!strings.Contains(faults[0].Cause, "1 of the 2 users") || !strings.Contains(faults[0].Cause, "the hash is not bcrypt") {
			t.Errorf("hash %q: got %v, want one fault about the hash that closes no route", hash, faults)
		}
	}
}
