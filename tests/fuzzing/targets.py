from tests.fuzzing import locks, manifests, streams

TARGETS = {
    name: (target, module.seeds)
    for module in (manifests, streams, locks)
    for name, target in module.TARGETS.items()
}
