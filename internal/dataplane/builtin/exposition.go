package builtin

import (
	"bufio"
	"strconv"
	"strings"
)

// metricsWriter writes Prometheus's text format as it goes. That project's library
// first builds every series in memory, which for a large table is more than the proxy has.
// The first error stays in the writer.
type metricsWriter struct {
	out *bufio.Writer
	// name is the present family's, and heading is what must precede its first series.
	name, heading string
}

func (e *metricsWriter) beginFamily(name, kind, help string) {
	e.name = "berth_proxy_" + name
	e.heading = "# HELP " + e.name + " " + help + "\n# TYPE " + e.name + " " + kind + "\n"
}

// writeSeries takes labels as pairs of name and value.
func (e *metricsWriter) writeSeries(suffix string, value float64, labels ...string) {
	line := append(append(append(e.out.AvailableBuffer(), e.heading...), e.name...), suffix...)
	e.heading = ""
	for i, separator := 0, byte('{'); i < len(labels); i, separator = i+2, ',' {
		line = append(append(append(line, separator), labels[i]...), '=', '"')
		line = append(appendEscaped(line, labels[i+1]), '"')
	}
	if len(labels) > 0 {
		line = append(line, '}')
	}
	_, _ = e.out.Write(append(strconv.AppendFloat(append(line, ' '), value, 'g', -1, 64), '\n'))
}

func appendEscaped(line []byte, value string) []byte {
	for _, c := range []byte(strings.ToValidUTF8(value, "?")) {
		switch c {
		case '\\', '"':
			line = append(line, '\\', c)
		case '\n':
			line = append(line, '\\', 'n')
		default:
			line = append(line, c)
		}
	}
	return line
}
