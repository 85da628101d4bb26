# What the invariants add, to a ResNet and beside DINOv2. Budgets are in steps, so any hardware can repeat them.
_camvid: &camvid {data: [camvid/train], signals: [camvid/day, camvid/dusk, mfnet/night]}
_mfnet: &mfnet {data: [mfnet/train], signals: [mfnet/night], seeds: [0, 1]}
_resnet: &resnet {recipe: w-resnet18, steps: 400, seeds: [0, 1], set: {batch: 8}}
resnet-w: {<<: [*camvid, *resnet]}
resnet-w-floor: {<<: [*camvid, *resnet], set: {batch: 8, model.input: W-floor}}
resnet-w-mfnet: {<<: [*mfnet, *resnet]}
resnet-w-floor-mfnet: {<<: [*mfnet, *resnet], set: {batch: 8, model.input: W-floor}}

_long: &long {batch: 16, crop: [320, 320], augment.rare: 0.5, loss.class_balance: 0.25}
_short: &short {batch: 6, augment.rare: 0.5, loss.class_balance: 0.25}
detail-w: {<<: *camvid, steps: 600, set: {<<: *long, model.detail: W}}
detail-w-floor: {<<: *camvid, steps: 600, set: {<<: *long, model.detail: W-floor}}
detail-grey: {<<: *camvid, steps: 600, set: {<<: *long, model.detail: grey}}
detail-w-mfnet: {<<: *mfnet, steps: 450, set: {<<: *short, model.detail: W}}
detail-w-floor-mfnet: {<<: *mfnet, steps: 450, set: {<<: *short, model.detail: W-floor}}
detail-grey-mfnet: {<<: *mfnet, steps: 450, set: {<<: *short, model.detail: grey}}
