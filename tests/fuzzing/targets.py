from tests.fuzzing import binaries, locks, manifests, streams

TARGETS = {
    name: (target, module.seeds)
    for module in (manifests, streams, locks, binaries)
    for name, target in module.TARGETS.items()
}
