package main

import "github.com/berth-lb/berth/test/monitoring/catalogue"

func metricsPage(sections []catalogue.Section) string {
	var p page
	p.block("# Metrics reference")
	p.block("[Monitoring](../guides/monitoring.md) says how to scrape these metrics. " +
		"Label values come from objects and from fixed lists, never\n" +
		"from a request. The operator and the builtin proxy also export the usual `process_*` and `go_*`.")
	for _, section := range sections {
		p.block("## " + section.Heading)
		p.table("Metric", "Type", "Labels", "Is")
		for _, metric := range section.Metrics {
			p.row(codes(metric.Name), string(metric.Type), codes(metric.Labels...), metric.Meaning)
		}
		p.block(section.Notes)
	}
	return p.String()
}
