# What rendered streets teach, in short runs on DINOv2-S. Run it from the repository's root. DATA/renders holds the
# `night` and `day` that `open` trains on, and `few`, from `nightseg render --out DATA/renders/few --frames 20`.
_shared: &shared
  {model.encoder: vit_small_patch14_dinov2.lvd142m, cache.crops: 200, cache.folder: runs/features}
day-and-night: &run
  data: [renders/night, renders/day]
  recipe: recipes/bundled-open.yaml
  steps: 160
  signals: [bdd/night, nuimages/night]
  set: *shared
day: {<<: *run, data: [renders/day], set: {<<: *shared, sources: [], augment.night: 0.6}}
night: {<<: *run, data: [renders/night], set: {<<: *shared, sources: [], augment.night: 0}}
few-nights: {<<: *run, data: [renders/few], set: {<<: *shared, sources: [], augment.night: 0}}

# Whether they add to real day labels. Both runs encode as many crops.
real: &real
  <<: *run
  data: [bdd/train, kitti/train, camvid/train]
  seeds: [0, 1]
  signals: [bdd/night, nuimages/night, bdd/day]
  set: &mix
    <<: *shared
    terms: For non-commercial use only.
    augment.night: 0.6
    sources: [{weight: 3}, {weight: 1.5, complete: true}, {weight: 1, complete: true}]
real-and-renders:
  <<: *real
  data: [bdd/train, kitti/train, camvid/train, renders/night, renders/day]
  set:
    <<: *mix
    sources: [{weight: 3}, {weight: 1.5, complete: true}, {weight: 1, complete: true}, {weight: 1.2}, {weight: 1.2}]
