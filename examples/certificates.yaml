# An admin creates this class. A claim's default certificate may then have names under its own namespace's domain.
# See docs/guides/https.md.
apiVersion: berth.dev/v1
kind: LoadBalancerClass
metadata:
  name: intranet
spec:
  allowedCertificateNames: ["*.{namespace}.apps.example.com"]
  # To sign with your own CA in place of Berth's, name its Secret in Berth's namespace:
  # caSecretName: corp-ca
---
# This claim's certificate names its address and www.shop.apps.example.com. Clients must trust status.caCertificate.
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata:
  name: intranet
  namespace: shop
spec:
  className: intranet
  certificateNames: [www.shop.apps.example.com]
---
# This claim has its own default certificate, in the TLS Secret shop/wildcard-tls.
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata:
  name: public
  namespace: shop
spec:
  defaultCertificate: {secretName: wildcard-tls}
