pool lan {addresses: [192.0.2.1-192.0.2.9]}
class stock {provider: nginx, nginx: {workers: 2}}
claim shop/web {className: stock}
= claim shop/web serves [192.0.2.1] ... {nginx nginx:1.31 {"workers":2}}
# A change of provider keeps the address.
class stock {provider: traefik, traefik: {image: "traefik:v3.7.9", dashboard: true}, allowedExposures: [VirtualIP, HostNetwork]}
= claim shop/web serves [192.0.2.1] ... memory: 160Mi ... {traefik traefik:v3.7.9 {"dashboardPort":9255}}
claim shop/host {className: stock, exposure: HostNetwork}
= claim shop/host serves ... {"dashboardPort":20254}
claim shop/web {className: stock, resources: {limits: {memory: 50Mi}}}
= stalled InvalidValue: the memory limit is 50Mi, too little for Traefik
claim shop/web {className: stock, listeners: [{name: a, protocol: HTTP, port: 9255}]}
= stalled InvalidValue: listener a has port 9255, which class stock uses for Traefik's dashboard
claim shop/web {className: stock}
class stock {provider: nginx, traefik: {}}
= class stock stalled InvalidValue: spec.provider is nginx, but there are settings for another provider
delete class stock
= claim shop/web serves [192.0.2.1] ... {traefik traefik:v3.7.9 ... stalled ClassNotFound
claim shop/web {className: builtin}
= claim shop/web serves [192.0.2.1]
! claim shop/web serves ... traefik
