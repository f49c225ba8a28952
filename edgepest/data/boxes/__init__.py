"""Photos with a box or point on each insect: COCO, YOLO and VOC."""
