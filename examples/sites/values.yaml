# Chart values for a fleet that runs only Sites, in the namespace shop.
controllers: ["sites:sites"]
watchNamespaces: [shop]
# This adds the one cluster-wide object. Without it, the model still guards each run.
webhook: {enabled: true, validate: [example.org/v1/sites]}
