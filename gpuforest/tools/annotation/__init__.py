"""Cell-type annotation.

`learning.learn` joins the stages of a model, each of which can be changed alone:

- `profiles` chooses the marker genes, and `features` turns their counts into what is learned from;
- `members` holds the classifiers, of which the forest is grown on cells from `simulation`;
- `blend` combines their probabilities, with weights fitted on the cells that `folds` holds out;
- `similarity` measures how like its type a cell is, and `rejection` decides its label by that.
"""
