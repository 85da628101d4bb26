# The promises that are made in minutes. Run it with --jobs 1 on two CPU cores, and nothing else running.
streets: {data: [bdd/train, kitti/train, camvid/train], minutes: 5}
mfnet: &mfnet {data: [mfnet/train], signals: [mfnet/night], minutes: 5, seeds: [0, 1, 2]}
two-minutes: {<<: *mfnet, minutes: 2}
adapt-mfnet: {<<: *mfnet, adapt: mfnet, method: self-train, target: mfnet/night-unlabelled}
student: {<<: *mfnet, distil: mfnet, target: mfnet/night-unlabelled, seeds: [0]}
