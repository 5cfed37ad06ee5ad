"""What the submit form is made of: its fields, the choices that it offers, and job templates."""
