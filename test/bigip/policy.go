package bigip

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// rule is a rule of an endpoint policy. It matches a request if all its conditions do.
type rule struct {
	Name       string
	Conditions []condition
	Actions    []action
}

type condition struct {
	Type, Event string
	Host, Path  *comparison
}

type comparison struct {
	Operand       string
	Values        []string
	CaseSensitive bool
}

type action struct {
	Type, Event, Location   string
	Code                    int
	Select                  struct{ Pool pointer }
	SetVariable             struct{ Name, Expression string }
	Insert, Replace, Remove struct{ Name, Value string }
	pool                    *pool
}

// policy parses and validates the named endpoint policy, and returns its rules.
func (a application) policy(name string) ([]rule, error) {
	p := struct {
		Class, Strategy string
		Rules           []rule
	}{Strategy: "best-match"}
	if err := resolve(a, name, "Endpoint_Policy", &p); err != nil {
		return nil, err
	}
	if p.Strategy != "first-match" {
		return nil, fmt.Errorf("strategy %s is not modelled", p.Strategy)
	}
	names := map[string]bool{}
	for _, each := range p.Rules {
		var err error
		if names[each.Name] {
			err = errors.New("its name is taken")
		}
		names[each.Name] = true
		for _, test := range each.Conditions {
			err = errors.Join(err, test.check())
		}
		for i := range each.Actions {
			err = errors.Join(err, a.prepareAction(&each.Actions[i]))
		}
		if err != nil {
			return nil, fmt.Errorf("rule %s: %w", each.Name, err)
		}
	}
	return p.Rules, nil
}

// eventOf returns event, or AS3's default event for this kind of condition or action if event is empty.
func eventOf(kind, event string) string {
	defaults := map[string]string{"httpHost": "proxy-request", "httpRedirect": "proxy-request", "forward": "ssl-client-hello"}
	return cmp.Or(event, defaults[kind], "request")
}

// isLiteral reports whether AS3, tmsh and Tcl would all use text unchanged.
func isLiteral(text string) bool {
	// AS3 reads a value that equals a policy keyword as that keyword. This list has only some of the keywords.
	keywords := []string{"http", "tcp", "cache", "compress", "forward", "log", "name", "value", "remove", "request", "response"}
	keyword := slices.Contains(keywords, text)
	return text != "" && !keyword && !strings.ContainsAny(text, "\"\\`${}[]#\r\n") && !strings.HasPrefix(text, "tcl:")
}

func (c condition) check() error {
	compared := map[string]*comparison{"httpHost": c.Host, "httpUri": c.Path}[c.Type]
	if event := eventOf(c.Type, c.Event); compared == nil || c.Host != nil && c.Path != nil || event != "request" {
		return fmt.Errorf("this %s condition at event %s is not modelled", c.Type, event)
	}
	if !slices.Contains([]string{"", "equals", "starts-with", "ends-with"}, compared.Operand) ||
		slices.ContainsFunc(compared.Values, func(v string) bool { return !isLiteral(v) }) {
		return fmt.Errorf("the comparison %v is not modelled", *compared)
	}
	return nil
}

// prepareAction validates an action, fills in its default event, and resolves the pool that it forwards to.
func (a application) prepareAction(act *action) (err error) {
	act.Event = eventOf(act.Type, act.Event)
	modelled := act.Event == "request"
	switch act.Type {
	case "forward":
		act.pool, err = a.pool(act.Select.Pool.Use)
	case "tcl":
		_, err = strconv.Atoi(act.SetVariable.Expression)
	case "httpRedirect":
		modelled = modelled && isLiteral(expandTcl(act.Location, "host", "/"))
	case "httpHeader":
		value := act.Insert.Value + act.Replace.Value
		valueOK := isLiteral(value) || regexp.MustCompile(`^tcl:[\w-]+$`).MatchString(value)
		headerOK := isLiteral(act.Remove.Name) || (isLiteral(act.Insert.Name+act.Replace.Name) && valueOK)
		modelled = (modelled || act.Event == "response") && headerOK
		act.Insert.Value = expandTcl(act.Insert.Value, "", "")
		act.Replace.Value = expandTcl(act.Replace.Value, "", "")
	default:
		modelled = false
	}
	if !modelled {
		return fmt.Errorf("this %s action at event %s is not modelled", act.Type, act.Event)
	}
	return err
}

// expandTcl evaluates a value that starts with "tcl:", and returns other values unchanged. It knows only the Tcl
// commands that a redirect uses.
func expandTcl(text, host, uri string) string {
	script, isTcl := strings.CutPrefix(text, "tcl:")
	if !isTcl {
		return text
	}
	name, _, _ := strings.Cut(host, ":")
	return strings.NewReplacer("[getfield [HTTP::host] : 1]", name, "[HTTP::host]", host, "[HTTP::uri]", uri).Replace(script)
}

func (r rule) matches(host, path string) bool {
	return !slices.ContainsFunc(r.Conditions, func(c condition) bool { return !c.Host.matches(host) || !c.Path.matches(path) })
}

// matches reports whether text matches one of the comparison's values. A nil comparison matches everything.
func (c *comparison) matches(text string) bool {
	return c == nil || slices.ContainsFunc(c.Values, func(value string) bool {
		if !c.CaseSensitive {
			text, value = strings.ToLower(text), strings.ToLower(value)
		}
		return text == value || c.Operand == "starts-with" && strings.HasPrefix(text, value) ||
			c.Operand == "ends-with" && strings.HasSuffix(text, value)
	})
}

// editHeaders applies the rule's header actions for an event. As on a device, replace changes only the last value.
func (r rule) editHeaders(event string, header http.Header) {
	for _, act := range r.Actions {
		switch last := header.Values(act.Replace.Name); {
		case act.Type != "httpHeader" || act.Event != event:
		case act.Remove.Name != "":
			header.Del(act.Remove.Name)
		case len(last) > 0:
			last[len(last)-1] = act.Replace.Value
		default:
			header.Add(act.Insert.Name+act.Replace.Name, act.Insert.Value+act.Replace.Value)
		}
	}
}

// statement is the only form of iRule line that is modelled. It sends a fixed response when a variable has a given
// value.
type statement struct {
	variable, value, content, contentType string
	status                                int
}

// iRule parses the named iRule into its statements.
func (a application) iRule(name string) ([]statement, error) {
	var r struct{ Class, IRule string }
	if err := resolve(a, name, "iRule", &r); err != nil {
		return nil, err
	}
	body, opens := strings.CutPrefix(r.IRule, "when HTTP_REQUEST {\n")
	body, closes := strings.CutSuffix(body, "}")
	form := regexp.MustCompile(`^if \{ \$(\w+) == (\d+) \} \{ HTTP::respond ([2-5]\d\d) content "([\w ]*)" Content-Type ([\w/]+) \}$`)
	var statements []statement
	for line := range strings.Lines(body) {
		parts := form.FindStringSubmatch(strings.TrimSpace(line))
		if parts == nil || !opens || !closes {
			return nil, fmt.Errorf("the iRule's line %q is not modelled", line)
		}
		status, _ := strconv.Atoi(parts[3]) // It is three digits.
		statements = append(statements, statement{parts[1], parts[2], parts[4], parts[5], status})
	}
	return statements, nil
}
