# The tables in docs/accuracy.md that were made on a GPU. Budgets are in steps, so any hardware can repeat them.
_adapted: &adapted
  {batch: 12, crop: [320, 320], model.adapters: 8, optimiser.encoder_factor: 0.3, loss.anchor: 3, augment.rare: 0.5, loss.class_balance: 0.25}
base: &base {data: camvid, steps: 400, seeds: [0, 1], set: *adapted}
no-adapters: {<<: *base, set: {<<: *adapted, model.adapters: 0}}
no-anchor: {<<: *base, set: {<<: *adapted, loss.anchor: 0}}
strong-anchor: {<<: *base, set: {<<: *adapted, loss.anchor: 10}}
no-night: {<<: *base, set: {<<: *adapted, augment.night: 0}}
lifted: {<<: *base, set: {<<: *adapted, model.input: lifted-rgb}}

resnet-w: &resnet {data: camvid, recipe: w-resnet18, steps: 400, seeds: [0, 1], set: {batch: 8}}
resnet-w-floor: {<<: *resnet, set: {batch: 8, model.input: W-floor}}
resnet-w-mfnet: {<<: *resnet, data: mfnet}
resnet-w-floor-mfnet: {<<: *resnet, data: mfnet, set: {batch: 8, model.input: W-floor}}

# The detail branch, and the loss, under a frozen encoder.
_frozen: &frozen {batch: 16, crop: [320, 320], augment.rare: 0.5, loss.class_balance: 0.25, model.detail: W}
_short: &short {batch: 6, augment.rare: 0.5, loss.class_balance: 0.25, model.detail: W}
detail-w: &camvid {data: camvid, steps: 600, set: *frozen}
detail-w-floor: {<<: *camvid, set: {<<: *frozen, model.detail: W-floor}}
detail-grey: {<<: *camvid, set: {<<: *frozen, model.detail: grey}}
no-dice: {<<: *camvid, set: {<<: *frozen, loss.dice: 0}}
no-rare: {<<: *camvid, set: {<<: *frozen, augment.rare: 0}}
detail-w-mfnet: &mfnet {data: mfnet, steps: 450, seeds: [0, 1], set: *short}
detail-w-floor-mfnet: {<<: *mfnet, set: {<<: *short, model.detail: W-floor}}
detail-grey-mfnet: {<<: *mfnet, set: {<<: *short, model.detail: grey}}
no-dice-mfnet: {<<: *mfnet, set: {<<: *short, loss.dice: 0}}
no-rare-mfnet: {<<: *mfnet, set: {<<: *short, augment.rare: 0}}
