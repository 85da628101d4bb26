# The bundled `default`: `python scripts/bundle.py default DATA`. It takes its terms from its teacher.
objective: distil
teacher: accurate
model: {input: lifted-rgb, adapters: 32, detail: lifted-rgb}
# BDD, KITTI and CamVid. The last two leave the bonnet out of their labels.
sources: [{weight: 3}, {weight: 1.5, complete: true}, {weight: 1, complete: true}]
size: [312, 554]
target_size: [360, 640]
crop: [224, 288]
batch: 2
steps: 5000
optimiser: {rate: 2.0e-3, encoder_factor: 0.3}
augment: {zoom: [0.8, 1.35], pad: false, rare: 0.6, night: 0.5, camera: 0.5}
loss: {class_balance: 0.3, points: 3072, boundary: 2}
distil: {features: 2}
footage: {views: 1, frames: 700, mix: 0.25}
