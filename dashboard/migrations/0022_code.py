from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0021_array_copies")]

    operations = [
        migrations.AddField(model_name="run", name="code", field=models.CharField(db_default="", max_length=71)),
        migrations.AddField(model_name="tag", name="needed_at", field=models.DateTimeField(null=True)),
    ]
