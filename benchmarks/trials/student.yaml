# What each part adds to `default`, in short runs. Run it from the repository's root.
_shared: &shared {cache.folder: runs/features, footage.frames: 250}
student: &student
  data: &data [bdd/train, kitti/train, camvid/train]
  target: bdd/night-unlabelled
  recipe: recipes/bundled-default.yaml
  steps: 300
  signals: &night [bdd/night, nuimages/night]
  set: *shared
no-features: {<<: *student, set: {<<: *shared, distil.features: 0}}
no-camera: {<<: *student, set: {<<: *shared, augment.camera: 0}}
no-teacher:
  data: *data
  recipe: recipes/bundled-default.yaml
  steps: 300
  signals: *night
  set:
    {objective: supervised, teacher: null, target_size: null, distil: {}, footage: {}, augment.camera: 0, batch: 4}
