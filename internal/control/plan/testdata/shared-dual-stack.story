# A dual-stack Service keeps both addresses, though an older Service shares only one of them.
# That is so when Berth adopts the Services, and when a Service takes over from a deleted owner.
service shop/four {metadata: {annotations: {metallb.io/allow-shared-ip: k}}, spec: {ports: [{port: 80}]}, status: {loadBalancer: {ingress: [{ip: 192.0.2.7}]}}}
service shop/both {metadata: {annotations: {metallb.io/allow-shared-ip: k}}, spec: {ipFamilies: [IPv4, IPv6], ports: [{port: 81}]}, status: {loadBalancer: {ingress: [{ip: 192.0.2.7}, {ip: "2001:db8::7"}]}}}
pool lan {addresses: [192.0.2.1-192.0.2.9, "2001:db8::1-2001:db8::9"], defaultForServices: true}
service shop/heir {metadata: {annotations: {metallb.io/allow-shared-ip: k}}, spec: {ipFamilies: [IPv4, IPv6], ports: [{port: 82}]}}
= service shop/four has [192.0.2.7] status=1;
= service shop/both has [192.0.2.7 2001:db8::7] status=2;
= service shop/heir has [192.0.2.7 2001:db8::7] status=2;
inuse 2001:db8::7
delete service shop/both
= service shop/four has [192.0.2.7] status=1;
= service shop/heir has [192.0.2.7 2001:db8::7] status=2;
