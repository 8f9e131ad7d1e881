"""What is measured. A scenario yields one sample per measure, contender and repeat."""
