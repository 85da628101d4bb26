# For benchmarks/adapting.py. `starts` are trained first. Each run adapts a start, or a bundled model, to a night set.
starts:
  camvid: {data: camvid/train, steps: 450}
  mfnet: {data: mfnet/train, steps: 250}

# The harm check's thresholds were confirmed on the runs marked `sets_rule`, and are tested on the others.
runs:
  camvid-nuimages: {start: camvid, night: nuimages/night, frames: 62, steps: 150, seeds: [0, 1, 2], sets_rule: true}
  default-nuimages: {start: default, night: nuimages/night, frames: 62, steps: 300, seeds: [0, 1, 2], sets_rule: true}
  default-wrong-teacher: {start: default, night: nuimages/night, teacher: fast, sets_rule: true}
  camvid-self-train: {start: camvid, night: camvid/dusk, method: self-train, steps: 60, sets_rule: true}
  fast-high-rate: {start: fast, night: bdd/night, set: {optimiser.rate: 0.05}, sets_rule: true}
  fast-statistics: {start: fast, night: camvid/dusk, method: statistics, sets_rule: true}
  fast-collapsed: {start: fast, night: mfnet/night, method: adversarial, steps: 40, set: &collapse {adversarial.weights: [3]}, sets_rule: true}

  camvid-bdd: {start: camvid, night: bdd/night, frames: 48, steps: 150, seeds: [0, 1, 2]}
  fast-nuimages: {start: fast, night: nuimages/night, frames: 62, steps: 300}
  fast-dusk: {start: fast, night: camvid/dusk}
  default-mfnet: {start: default, night: mfnet/night}
  own-classes: {start: mfnet, night: mfnet/night, frames: 32, steps: 100}
  default-dusk-wrong-teacher: {start: default, night: camvid/dusk, teacher: fast}
  default-high-rate: {start: default, night: nuimages/night, set: {optimiser.rate: 0.05}}
  fast-mfnet-statistics: {start: fast, night: mfnet/night, method: statistics}
  fast-adversarial: {start: fast, night: nuimages/night, method: adversarial, steps: 60}
  fast-bdd-collapsed: {start: fast, night: bdd/night, method: adversarial, steps: 40, set: *collapse}
