pool lan {addresses: [192.0.2.1-192.0.2.9]}
claim shop/web {}
claim blog/web {}
= certificate shop/web [192.0.2.1];
# By default, a class allows no certificate name.
claim shop/web {certificateNames: [shop.test]}
= stalled NotAllowed: certificateNames has shop.test, but class builtin allows no names ... allowedCertificateNames
= certificate shop/web [192.0.2.1];
class builtin {allowedCertificateNames: [shop.test, "*.{namespace}.apps.test", "*.open.test"]}
claim shop/web {certificateNames: [shop.test, a.b.shop.apps.test, "*.shop.apps.test"]}
= certificate shop/web [192.0.2.1 shop.test a.b.shop.apps.test *.shop.apps.test];
claim shop/web {certificateNames: [a.blog.apps.test]}
= stalled NotAllowed: certificateNames has a.blog.apps.test, but class builtin allows only shop.test, *.shop.apps.test, *.open.test
claim shop/web {certificateNames: [a.myshop.apps.test]}
= stalled NotAllowed
claim shop/web {certificateNames: ["*.apps.test"]}
= stalled NotAllowed
claim shop/web {certificateNames: [a.shop.test]}
= stalled NotAllowed
# A name stays with the namespace that has it, even against an older claim.
claim shop/web {}
claim blog/web {certificateNames: [a.open.test, "*.b.open.test"]}
= certificate blog/web [192.0.2.2 a.open.test *.b.open.test];
claim shop/web {certificateNames: [a.open.test]}
= claim shop/web ... stalled CertificateNameTaken: certificateNames has a.open.test
claim shop/web {certificateNames: ["*.open.test"]}
= claim shop/web ... stalled CertificateNameTaken
claim shop/web {certificateNames: [c.b.open.test]}
= claim shop/web ... stalled CertificateNameTaken
= certificate shop/web [192.0.2.1];
claim blog/second {certificateNames: [a.open.test]}
= certificate blog/second [192.0.2.3 a.open.test];
delete claim blog/web
= certificate shop/web [192.0.2.1 c.b.open.test];
# If two claims ask for a name at once, the older claim gets it.
claim shop/web {certificateNames: [new.open.test]}
claim blog/second {certificateNames: [new.open.test]}
= certificate shop/web [192.0.2.1 new.open.test];
= claim blog/second ... stalled CertificateNameTaken
delete claim blog/second
# A claim loses a name when its class stops allowing it, even while the claim is stalled. A deleted class takes no name away.
class builtin {allowedCertificateNames: ["*"], namespaceSelector: {matchLabels: {team: blog}}}
= certificate shop/web [192.0.2.1];
class builtin {}
= certificate shop/web [192.0.2.1];
delete class builtin
= certificate shop/web [192.0.2.1 new.open.test];
# No class can allow an IP address, or a name in the cluster's own DNS.
class builtin {allowedCertificateNames: ["*"]}
claim shop/web {certificateNames: [192.0.2.2]}
= stalled InvalidValue: certificateNames has 192.0.2.2, which looks like an IP address
claim shop/web {certificateNames: [kubernetes]}
= stalled NotAllowed: certificateNames has kubernetes, which belongs to the cluster
claim shop/web {certificateNames: [kubernetes.default]}
= stalled NotAllowed: certificateNames has kubernetes.default, which belongs to the cluster
claim shop/web {certificateNames: ["*.default"]}
= stalled NotAllowed: certificateNames has *.default, which belongs to the cluster
claim shop/web {certificateNames: [kubernetes.default.svc.corp.test]}
= stalled NotAllowed: certificateNames has kubernetes.default.svc.corp.test, which belongs to the cluster
claim shop/web {certificateNames: [db.blog.svc]}
= stalled NotAllowed: certificateNames has db.blog.svc, which belongs to the cluster
claim shop/web {certificateNames: [db.blog.svc.cluster.local]}
= stalled NotAllowed: certificateNames has db.blog.svc.cluster.local, which belongs to the cluster
= certificate shop/web [192.0.2.1 new.open.test];
# Every claim of a class may have the names in the class's defaults.
class builtin {defaults: {certificateNames: [edge.test], defaultCertificate: {secretName: tls}}}
claim shop/web {}
claim blog/web {defaultCertificate: {secretName: mine}}
= certificate shop/web [192.0.2.1 edge.test] tls;
= certificate blog/web [192.0.2.2 edge.test] mine;
! stalled
