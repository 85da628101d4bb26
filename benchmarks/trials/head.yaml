# What sharpens masks: short runs on the cached features of `accurate`. Run it from the repository's root.
_shared: &shared {cache.folder: runs/features}
head: &head
  data: [bdd/train, kitti/train, camvid/train]
  recipe: recipes/bundled-accurate.yaml
  steps: 500
  seeds: [0, 1]
  set: *shared
no-detail: {<<: *head, set: {<<: *shared, model.detail: null}}
no-emphasis: {<<: *head, set: {<<: *shared, loss.boundary: 0, loss.class_balance: 0.15}}
