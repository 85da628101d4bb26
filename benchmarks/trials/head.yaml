# What sharpens masks: heads on the cached features of `accurate`. Run it from the repository's root.
_base: &base
  {data: [bdd/train, kitti/train, camvid/train], recipe: recipes/bundled-accurate.yaml, steps: 500, seeds: [0, 1]}
_shared: &shared {cache.folder: runs/features}
light: {<<: *base, set: {<<: *shared, model.head: light, loss.boundary: 0}}
subpixel: {<<: *base, set: {<<: *shared, loss.boundary: 0}}
subpixel-boundary: {<<: *base, set: {<<: *shared, loss.boundary: 4}}
