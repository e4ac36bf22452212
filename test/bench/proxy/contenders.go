//go:build linux

package main

import (
	"errors"
	"fmt"
)

const berth = "berth"

// contender is a proxy to measure.
type contender struct {
	named
	// configure writes its files and returns its command.
	configure func(*bench, ports) ([]string, error)
}

func contenders() []contender {
	return []contender{
		{named{berth, "Berth"}, configureBerth},
		{named{"nginx", "nginx"}, func(b *bench, listeners ports) ([]string, error) {
			return b.nginxCommand("nginx.conf"), b.render("nginx.conf", "nginx.conf", listeners)
		}},
		{named{"haproxy", "HAProxy"}, func(b *bench, listeners ports) ([]string, error) {
			return []string{"haproxy", "-db", "-f", b.path("haproxy.cfg")},
				errors.Join(b.render("haproxy.cfg", "haproxy.cfg", listeners), b.render("haproxy.map", "haproxy.map", listeners))
		}},
		{named{"traefik", "Traefik"}, configureTraefik()},
		{named{"fastproxy", "Traefik, fastProxy"}, configureTraefik("--experimental.fastproxy=true")},
	}
}

func (b *bench) nginxCommand(file string) []string {
	return []string{
		b.nginx, "-p", b.Dir, "-e", "stderr", "-c", b.path(file), "-g",
		"daemon off; master_process off; user root; pid " + b.path(file+".pid") + ";",
	}
}

func configureTraefik(flags ...string) func(*bench, ports) ([]string, error) {
	return func(b *bench, listeners ports) ([]string, error) {
		routes := fmt.Sprintf("traefik-%d.yaml", listeners.HTTP)
		command := []string{
			b.traefik, "--global.checknewversion=false", "--global.sendanonymoususage=false", "--log.level=ERROR",
			"--providers.file.filename=" + b.path(routes), "--providers.file.watch=false", "--providers.providersthrottleduration=0s",
			"--serverstransport.maxidleconnsperhost=512",
			"--entrypoints.http.address=" + loopback(listeners.HTTP),
			"--entrypoints.https.address=" + loopback(listeners.HTTPS), "--entrypoints.https.http.tls=true",
		}
		if listeners.TCP != 0 {
			command = append(command, "--entrypoints.tcp.address="+loopback(listeners.TCP))
		}
		return append(command, flags...), b.render(routes, "traefik.yaml", listeners)
	}
}
