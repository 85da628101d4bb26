# The bundled `default`: `python scripts/bundle.py default DATA`. It takes its terms from its teacher.
objective: distil
teacher: accurate
model: {input: lifted-rgb, adapters: 32, stride: 19, detail: lifted-rgb}
# BDD, KITTI and CamVid. The last two leave the bonnet out of their labels.
sources: [{weight: 3}, {weight: 1.5, complete: true}, {weight: 1, complete: true}]
size: [360, 640]
target_size: [360, 640]
crop: [266, 342]
batch: 2
steps: 3600
optimiser: {rate: 2.0e-3, encoder_factor: 0.3}
augment: {zoom: [0.75, 1.4], pad: false, rare: 0.6, night: 0.5, camera: 0.5}
loss: {class_balance: 0.35, boundary: 2}
distil: {features: 2}
footage: {views: 1, frames: 700, mix: 0.25}
