package doctor

import "testing"

func TestTheIngressOfAStalledClaimPointsToTheClaim(t *testing.T) {
	for name, class := range map[string]string{"the claim's own class": "shop.late", "a granted class": "legacy"} {
		t.Run(name, func(t *testing.T) {
			c := healthyCluster(t)
			addYAML(t, &c.Classes, `{metadata: {name: other}, spec: {provider: builtin,
  ingressClassGrants: [{name: legacy, claimRef: {namespace: shop, name: late}}]}}`)
			addYAML(t, &c.Claims, `{metadata: {name: late, namespace: shop, uid: b}, spec: {className: other, poolName: gone}}`)
			addYAML(t, &c.Ingresses, `{metadata: {name: late, namespace: shop}, spec: {ingressClassName: `+class+`}}`)
			c.expect("ClaimNotReady IngressUnserved", "its claim shop/late is stalled", "Fix LoadBalancerClaim shop/late")
		})
	}
}

func TestANearMissOfAClassIsOneFinding(t *testing.T) {
	c := healthyCluster(t)
	addYAML(t, &c.Ingresses, `{metadata: {name: typo, namespace: shop}, spec: {ingressClassName: shop-web}}`)
	c.expect(IngressUnserved, `no claim serves class "shop-web"`, "spec.ingressClassName to shop.web")
	if findings := c.report().Findings; len(findings) != 1 {
		t.Errorf("got %+v", findings)
	}
}
