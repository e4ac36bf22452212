pool lan {addresses: [192.0.2.1-192.0.2.9]}
class builtin {}
class edge {provider: f5, f5: {url: "https://a.test", clusterName: one, credentialsSecretName: login}}
claim shop/web {className: edge}
= claim shop/web serves [192.0.2.1]
= footprint of shop/web at edge [192.0.2.1] leftover=false
! announce
# A new URL in the same class means that the device has moved, so there is nothing to clean up.
class edge {provider: f5, f5: {url: "https://b.test", clusterName: one, credentialsSecretName: login}}
= leftover=false ... https://b.test
! leftover=true
# An old address is not reassigned while the device may still answer for it.
claim shop/web {className: edge, addresses: [192.0.2.5]}
= footprint of shop/web at edge [192.0.2.1 192.0.2.5]
claim blog/web {addresses: [192.0.2.1]}
= claim blog/web waits AddressKept
after 15m
= claim blog/web waits AddressLingering
delete claim blog/web
# No speaker announces the address until the device has been cleaned up.
claim shop/web {className: builtin, addresses: [192.0.2.5]}
= footprint of shop/web at edge ... leftover=true
! announce
cleaned loadbalancerclaim.shop.web
= announce 192.0.2.5
! footprint
# A deletion waits for the clean-up. The clean-up uses the class's latest settings, even after the class is deleted.
claim shop/web {className: edge}
= footprint of shop/web at edge [192.0.2.5] leftover=false
delete claim shop/web
= lb loadbalancerclaim.shop.web [192.0.2.5] Bound shop/web
class edge {provider: f5, f5: {url: "https://c.test", clusterName: one, credentialsSecretName: login}}
= leftover=true ... https://c.test
delete class edge
= claim shop/web
= leftover=true ... https://c.test
abandon loadbalancerclaim.shop.web
! shop/web
# Google Cloud assigns the address, so no pool is used.
class cloud {provider: gcp, gcp: {project: shop, clusterName: one, workloadIdentity: true}}
claim shop/web {className: cloud}
= claim shop/web serves [] ... Provider
= pool lan used=0
claim shop/web {className: cloud, exposure: VirtualIP}
= stalled Unsupported: provider gcp has only exposure Provider, not VirtualIP
claim shop/web {className: cloud, accessLog: true}
= stalled Unsupported: accessLog is true, but provider gcp does not support access logs
claim shop/web {className: cloud, trustedProxies: [10.0.0.0/8]}
= stalled Unsupported: trustedProxies is set, but provider gcp does not support trusted proxies
claim shop/web {className: cloud, compatibility: IngressNginx}
= stalled Unsupported: compatibility is IngressNginx, but provider gcp does not support ... use a class with provider builtin
claim shop/web {className: cloud}
class cloud {provider: gcp, gcp: {project: other, clusterName: one, workloadIdentity: true}}
= leftover=true ... "project":"shop"
! "project":"other"
cleaned loadbalancerclaim.shop.web
= leftover=false ... "project":"other"
class cloud {provider: builtin}
= claim shop/web serves [192.0.2.
class bad {provider: f5, f5: {url: "http://a.test", clusterName: one, credentialsSecretName: login}}
= class bad stalled InvalidValue: spec.f5.url is "http://a.test", but must be an https URL
class bad {provider: f5, f5: {url: "https://admin:hunter2@a.test", clusterName: one, credentialsSecretName: login}}
= class bad stalled InvalidValue: spec.f5.url has a user name
! hunter2
class bad {provider: f5, f5: {url: "https://a.test/mgmt", clusterName: one, credentialsSecretName: login}}
= class bad stalled InvalidValue: spec.f5.url is "https://a.test/mgmt", which has a path
class bad {provider: f5, f5: {url: "https://a.test:99999", clusterName: one, credentialsSecretName: login}}
= class bad stalled InvalidValue: spec.f5.url is "https://a.test:99999", whose port is out of range
class bad {provider: gcp, gcp: {project: shop, clusterName: one}}
= class bad stalled InvalidValue: spec.gcp needs exactly one of
class bad {provider: gcp, reclaimPolicy: Retain, gcp: {project: shop, clusterName: one, workloadIdentity: true}}
= class bad stalled Unsupported: spec.reclaimPolicy is Retain
class bad {allowedExposures: [Provider]}
= class bad stalled Unsupported ... exposure Provider is for provider gcp
