"""scikit-learn feature selectors and classifiers, and the stepwise SVM."""
