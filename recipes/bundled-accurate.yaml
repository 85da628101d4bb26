# The bundled `accurate`, and the teacher of the other two: `python scripts/bundle.py accurate DATA`.
terms: |
  For non-commercial use only, and share-alike under CC BY-NC-SA 3.0.
  BDD100K pictures: Yu, Chen, Wang, Xian, Chen, Liu, Madhavan and Darrell; © 2018 The Regents of the University of California; for education, research and not-for-profit use. Their training masks are model-labelled.
  KITTI semantics: Alhaija, Mustikovela, Mescheder, Geiger and Rother, on KITTI by Geiger, Lenz and Urtasun; CC BY-NC-SA 3.0.
  CamVid: Brostow, Fauqueur and Cipolla (University of Cambridge), in the 11-class form of the SegNet tutorial by Kendall, Badrinarayanan and Cipolla; CC BY-NC 4.0.
objective: cached
model: {encoder: vit_large_patch14_reg4_dinov2.lvd142m, stride: 14, input: lifted-rgb, detail: lifted-rgb}
# BDD, KITTI and CamVid. The last two leave the bonnet out of their labels.
sources: [{weight: 3}, {weight: 1.5, complete: true}, {weight: 1, complete: true}]
size: [432, 768]
crop: [308, 448]
cache: {crops: 1400, window: [168, 224]}
batch: 8
steps: 2500
augment: {zoom: [0.7, 1.25], pad: false, rare: 0.65, night: 0.6}
loss: {class_balance: 0.35, boundary: 2}
