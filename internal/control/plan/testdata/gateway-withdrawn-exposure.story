# Once an admin takes the host network back, a Gateway keeps its ports there and opens no more.
class builtin {allowedExposures: [HostNetwork]}
gateway shop/web {listeners: [{name: a, protocol: HTTP, port: 8080}]}
= gateway shop/web on "gateway.web";
class builtin {allowedExposures: [VirtualIP]}
gateway shop/web {listeners: [{name: a, protocol: HTTP, port: 8080}, {name: b, protocol: TCP, port: 2222}]}
= gateway shop/web on "gateway.web" closed: port 2222 is not opened on the nodes
! port 8080 is not opened
class builtin {allowedExposures: [HostNetwork]}
= gateway shop/web on "gateway.web";
