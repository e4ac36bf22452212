package manifest

import (
	berthv1 "github.com/berth-lb/berth/api/v1"
)

func (d *decoder) engines(engines berthv1.Engines) {
	if nginx := engines.Nginx; nginx != nil {
		d.image("spec.nginx.image", nginx.Image)
		d.between("spec.nginx.workers", &nginx.Workers, 1, 256)
		d.between("spec.nginx.workerConnections", &nginx.WorkerConnections, 256, 1048576)
		d.between("spec.nginx.proxyBufferKiB", &nginx.ProxyBufferKiB, 4, 1024)
		d.between("spec.nginx.keepAliveSeconds", &nginx.KeepAliveSeconds, 1, 3600)
	}
	if traefik := engines.Traefik; traefik != nil {
		d.image("spec.traefik.image", traefik.Image)
		d.between("spec.traefik.idleConnectionsPerEndpoint", &traefik.IdleConnectionsPerEndpoint, 1, 65535)
		d.between("spec.traefik.keepAliveSeconds", &traefik.KeepAliveSeconds, 1, 3600)
		oneOf(d, "spec.traefik.logLevel", traefik.LogLevel, "DEBUG", "INFO", "WARN", "ERROR")
	}
	if f5 := engines.F5; f5 != nil {
		d.remote("spec.f5", f5.Remote)
		d.require("spec.f5.url")
		d.length("spec.f5.url", f5.URL, 0, 300)
		d.length("spec.f5.loginProvider", f5.LoginProvider, 0, 128)
		d.length("spec.f5.syncToGroup", f5.SyncToGroup, 0, 190)
	}
	if gcp := engines.GCP; gcp != nil {
		const name = `^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$`
		d.remote("spec.gcp", gcp.Remote)
		d.require("spec.gcp.project")
		d.matches("spec.gcp.project", gcp.Project, `^[a-z][-a-z0-9.:]{0,126}[a-z0-9]$`, "not a project's ID; write one such as shop-prod-123")
		d.matches("spec.gcp.network", gcp.Network, name, "not a network's name; write one such as default")
		d.matches("spec.gcp.hybridZone", gcp.HybridZone, name, "not a zone; write one such as europe-west1-b")
		d.length("spec.gcp.endpoint", gcp.Endpoint, 0, 300)
	}
}

func (d *decoder) remote(path string, remote berthv1.Remote) {
	if d.require(path + ".clusterName") {
		d.length(path+".clusterName", remote.ClusterName, 1, 32)
		d.label(path+".clusterName", remote.ClusterName)
	}
	d.length(path+".credentialsSecretName", remote.CredentialsSecretName, 0, 253)
	oneOf(d, path+".members", remote.Members, "NodePorts", "Pods")
	d.between(path+".resyncSeconds", &remote.ResyncSeconds, 1, 86400)
}

func (d *decoder) matches(path, value, pattern, message string) {
	if d.has(path) && !d.fits(pattern, value) {
		d.refuseValue(path, value, message)
	}
}

func (d *decoder) image(path string, image berthv1.Image) {
	d.length(path, string(image), 0, 512)
	d.matches(path, string(image), `^[a-z0-9][-A-Za-z0-9_.:/@]*$`, "not an image's name; write one such as nginx:1.31")
}
