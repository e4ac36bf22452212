# The addresses that Berth hands out. Replace them with unused addresses on the nodes' LAN, outside its DHCP range.
# See docs/guides/address-pools.md.
apiVersion: berth.dev/v1
kind: AddressPool
metadata:
  name: lan
spec:
  addresses:
    - 192.0.2.100-192.0.2.199
