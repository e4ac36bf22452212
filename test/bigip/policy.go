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
			err = errors.Join(err, a.bind(&each.Actions[i]))
		}
		if err != nil {
			return nil, fmt.Errorf("rule %s: %w", each.Name, err)
		}
	}
	return p.Rules, nil
}

func eventOf(kind, event string) string {
	return cmp.Or(event, map[string]string{"httpHost": "proxy-request", "httpRedirect": "proxy-request", "forward": "ssl-client-hello"}[kind], "request")
}

// literal says that AS3, tmsh and Tcl would take a text as it is.
func literal(text string) bool {
	// AS3 takes a value for the policy keyword that it equals. These are some of them.
	keyword := slices.Contains([]string{"http", "tcp", "cache", "compress", "forward", "log", "name", "value", "remove", "request", "response"}, text)
	return text != "" && !keyword && !strings.ContainsAny(text, "\"\\`${}[]#\r\n") && !strings.HasPrefix(text, "tcl:")
}

func (c condition) check() error {
	compared := map[string]*comparison{"httpHost": c.Host, "httpUri": c.Path}[c.Type]
	if event := eventOf(c.Type, c.Event); compared == nil || c.Host != nil && c.Path != nil || event != "request" {
		return fmt.Errorf("this %s condition at event %s is not modelled", c.Type, event)
	}
	if !slices.Contains([]string{"", "equals", "starts-with", "ends-with"}, compared.Operand) || slices.ContainsFunc(compared.Values, func(v string) bool { return !literal(v) }) {
		return fmt.Errorf("the comparison %v is not modelled", *compared)
	}
	return nil
}

func (a application) bind(act *action) (err error) {
	act.Event = eventOf(act.Type, act.Event)
	modelled := act.Event == "request"
	switch act.Type {
	case "forward":
		act.pool, err = a.pool(act.Select.Pool.Use)
	case "tcl":
		_, err = strconv.Atoi(act.SetVariable.Expression)
	case "httpRedirect":
		modelled = modelled && literal(expand(act.Location, "host", "/"))
	case "httpHeader":
		value := act.Insert.Value + act.Replace.Value
		modelled = (modelled || act.Event == "response") && (literal(act.Remove.Name) ||
			literal(act.Insert.Name+act.Replace.Name) && (literal(value) || regexp.MustCompile(`^tcl:[\w-]+$`).MatchString(value)))
		act.Insert.Value, act.Replace.Value = expand(act.Insert.Value, "", ""), expand(act.Replace.Value, "", "")
	default:
		modelled = false
	}
	if !modelled {
		return fmt.Errorf("this %s action at event %s is not modelled", act.Type, act.Event)
	}
	return err
}

// expand knows the Tcl commands that a redirect may have.
func expand(text, host, uri string) string {
	script, isTcl := strings.CutPrefix(text, "tcl:")
	if !isTcl {
		return text
	}
	name, _, _ := strings.Cut(host, ":")
	return strings.NewReplacer("[getfield [HTTP::host] : 1]", name, "[HTTP::host]", host, "[HTTP::uri]", uri).Replace(script)
}

func (r rule) matches(host, path string) bool {
	return !slices.ContainsFunc(r.Conditions, func(c condition) bool { return !c.Host.holds(host) || !c.Path.holds(path) })
}

func (c *comparison) holds(text string) bool {
	return c == nil || slices.ContainsFunc(c.Values, func(value string) bool {
		if !c.CaseSensitive {
			text, value = strings.ToLower(text), strings.ToLower(value)
		}
		return text == value || c.Operand == "starts-with" && strings.HasPrefix(text, value) || c.Operand == "ends-with" && strings.HasSuffix(text, value)
	})
}

func (r rule) edit(event string, header http.Header) {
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

// statement is the one form of iRule line that is modelled: a fixed answer when a variable has a value.
type statement struct {
	variable, value, content, contentType string
	status                                int
}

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
