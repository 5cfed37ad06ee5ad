"""The bar and the admin's index: their groups, and the links that are hidden for what the cluster lacks."""
