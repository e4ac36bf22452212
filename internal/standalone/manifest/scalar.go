package manifest

import (
	"encoding/base64"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth-lb/berth/internal/control/plan"
)

// scalar fills target and returns true, if its type is one that is written as a single value.
func (d *decoder) scalar(path string, node *yaml.Node, target reflect.Value) bool {
	switch typed := target.Addr().Interface().(type) {
	case *resource.Quantity:
		*typed = d.quantity(path, node)
	case *metav1.Time:
		*typed = d.timestamp(path, node)
	case *intstr.IntOrString:
		if shapeOf(node) == shapeNumber {
			*typed = intstr.FromInt32(int32(d.integer(path, node, 32)))
		} else if d.expect(path, node, shapeText) {
			*typed = intstr.FromString(node.Value)
		}
	case *[]byte:
		*typed = d.base64(path, node)
	default:
		return d.basic(path, node, target)
	}
	return true
}

func (d *decoder) basic(path string, node *yaml.Node, target reflect.Value) bool {
	switch target.Kind() {
	case reflect.String:
		if d.expect(path, node, shapeText) {
			target.SetString(node.Value)
		}
	case reflect.Bool:
		if d.expect(path, node, shapeBool) {
			value, _ := boolean(node.Value)
			target.SetBool(value)
		}
	case reflect.Int, reflect.Int32, reflect.Int64:
		target.SetInt(d.integer(path, node, target.Type().Bits()))
	default:
		return false
	}
	return true
}

// expect refuses a node of another shape, with the likeliest remedy.
func (d *decoder) expect(path string, node *yaml.Node, want shape) bool {
	got := shapeOf(node)
	if got == want {
		if tag := node.ShortTag(); !strings.HasPrefix(tag, "!!") || tag == "!!binary" {
			d.fail(path, fmt.Sprintf("the YAML tag %s is not understood; write the plain value", quote(tag)))
			return false
		}
		return true
	}
	found := string(got)
	if node.Kind == yaml.ScalarNode && got != shapeNull && !d.confidential(path) {
		found = quote(node.Value)
	}
	remedy := "write " + string(want)
	_, notNumber := strconv.ParseFloat(node.Value, 64)
	_, isBool := boolean(node.Value)
	switch {
	case got == shapeNull:
		remedy = "fill it in or remove it"
	case want == shapeText && node.Kind == yaml.ScalarNode:
		remedy = "put it in quotes"
	case want == shapeNumber && notNumber == nil, want == shapeBool && isBool:
		remedy = "remove the quotes"
	case want == shapeList:
		remedy = "start each item with a dash, or put them in [ ]"
	case want == shapeMap:
		remedy = "write indented key: value lines under it"
	}
	d.fail(path, fmt.Sprintf("expected %s, found %s; %s", want, found, remedy))
	return false
}

func (d *decoder) confidential(path string) bool {
	return d.kind.name == "Secret" && !strings.HasPrefix(path, "metadata")
}

func (d *decoder) integer(path string, node *yaml.Node, bits int) int64 {
	if !d.expect(path, node, shapeNumber) {
		return 0
	}
	if digits := strings.TrimLeft(node.Value, "+-"); len(digits) > 1 && digits[0] == '0' && unicode.IsDigit(rune(digits[1])) {
		d.fail(path, fmt.Sprintf("%s starts with 0, which makes it octal to some readers; remove the zero", quote(node.Value)))
		return 0
	}
	if value, err := strconv.ParseInt(node.Value, 0, bits); err == nil {
		return value
	}
	if value, err := strconv.ParseFloat(node.Value, 64); err == nil && value == math.Trunc(value) && math.Abs(value) <= math.MaxInt32 {
		return int64(value)
	}
	d.fail(path, fmt.Sprintf("%s is a fraction or too large; write a whole number that fits in %d bits", quote(node.Value), bits))
	return 0
}

func (d *decoder) quantity(path string, node *yaml.Node) resource.Quantity {
	if shapeOf(node) != shapeNumber && !d.expect(path, node, shapeText) {
		return resource.Quantity{}
	}
	if amount, valid := plan.ParseAmount(node.Value); valid {
		// The CRDs take a whole number or text, so a cluster refuses a bare 0.5.
		if number, err := strconv.ParseFloat(node.Value, 64); err == nil && shapeOf(node) == shapeNumber && number != math.Trunc(number) {
			d.fail(path, fmt.Sprintf("a fraction must be in quotes; write %s or %s", quote(node.Value), &amount))
		}
		return amount
	}
	d.fail(path, fmt.Sprintf("%s is not an amount; write one such as 500m or 64Mi", quote(node.Value)))
	return resource.Quantity{}
}

func (d *decoder) timestamp(path string, node *yaml.Node) metav1.Time {
	// Tools that read and write YAML put a space for the T.
	value, err := time.Parse(time.RFC3339, strings.Replace(node.Value, " ", "T", 1))
	if err != nil {
		d.fail(path, fmt.Sprintf("%s is not a time; write one such as 2024-05-01T12:00:00Z", quote(node.Value)))
	}
	return metav1.NewTime(value.UTC())
}

func (d *decoder) base64(path string, node *yaml.Node) []byte {
	if node.ShortTag() != "!!binary" && !d.expect(path, node, shapeText) {
		return nil
	}
	data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(node.Value), ""))
	if err != nil {
		d.fail(path, "the value is not base64; encode it, or move it to stringData")
	}
	return data
}

// printable keeps a name or key from breaking a line of output or driving the terminal.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
