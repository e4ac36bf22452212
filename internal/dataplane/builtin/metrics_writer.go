package builtin

import (
	"bufio"
	"strconv"
	"strings"
)

// metricsWriter streams metrics in Prometheus's text format. Prometheus's own library first builds every series in memory,
// which for a large table takes more memory than the proxy has.
//
// Its methods return no errors. The bufio.Writer keeps the first error, and returns it from Flush.
type metricsWriter struct {
	out *bufio.Writer
	// name is the name of the current metric family.
	// heading has the family's HELP and TYPE lines, until they are written.
	name, heading string
}

// beginFamily starts a metric family. Nothing is written unless the family has a series.
func (w *metricsWriter) beginFamily(name, kind, help string) {
	w.name = "berth_proxy_" + name
	w.heading = "# HELP " + w.name + " " + help + "\n# TYPE " + w.name + " " + kind + "\n"
}

// writeSeries writes one sample of the current family. The suffix, such as "_sum", is added to the family's name. The
// labels are given as a name, its value, the next name, and so on.
func (w *metricsWriter) writeSeries(suffix string, value float64, labels ...string) {
	line := append(w.out.AvailableBuffer(), w.heading...)
	w.heading = ""
	line = append(line, w.name...)
	line = append(line, suffix...)
	separator := byte('{')
	for i := 0; i < len(labels); i += 2 {
		line = append(line, separator)
		line = append(line, labels[i]...)
		line = append(line, '=', '"')
		line = appendEscaped(line, labels[i+1])
		line = append(line, '"')
		separator = ','
	}
	if len(labels) > 0 {
		line = append(line, '}')
	}
	line = append(line, ' ')
	line = strconv.AppendFloat(line, value, 'g', -1, 64)
	_, _ = w.out.Write(append(line, '\n'))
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
