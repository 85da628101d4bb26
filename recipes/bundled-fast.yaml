# The bundled `fast`: `python scripts/bundle.py fast DATA`. It takes its terms from its teacher.
objective: distil
teacher: accurate
model: {encoder: mobilenetv3_large_100.ra_in1k, input: log-rgb}
# BDD, KITTI and CamVid. The last two leave the bonnet out of their labels.
sources: [{weight: 3}, {weight: 1.5, complete: true}, {weight: 1, complete: true}]
size: [252, 448]
target_size: [360, 640]
crop: [192, 256]
batch: 4
steps: 5500
optimiser: {encoder_factor: 0.4}
augment: {zoom: [0.75, 1.5], pad: false, rare: 0.6, night: 0.5, camera: 0.5}
loss: {class_balance: 0.3, points: 2048, boundary: 2}
distil: {features: 2}
footage: {views: 1, frames: 700, mix: 0.5}
