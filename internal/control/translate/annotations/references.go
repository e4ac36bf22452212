package annotations

import "strings"

// SecretsOfTLS names the Secrets whose content a table has more than once: the clients' CA for each host, and the Secret for
// speaking to backends in each backend. A name is empty if no annotation gives it.
func (s *Settings) SecretsOfTLS() (clients, backends string) {
	local := func(annotation string) string {
		text := s.values[annotation].text
		return text[strings.LastIndexByte(text, '/')+1:]
	}
	return local("auth-tls-secret"), local("proxy-ssl-secret")
}

// UsesCaptures says that some annotation may refer to a group of a path's expression, as $1 does.
func (s *Settings) UsesCaptures() bool {
	for _, each := range s.values {
		for _, after := range strings.Split(each.text, "$")[1:] {
			after = strings.TrimPrefix(after, "{")
			if after != "" && after[0] >= '0' && after[0] <= '9' {
				return true
			}
		}
	}
	return false
}
