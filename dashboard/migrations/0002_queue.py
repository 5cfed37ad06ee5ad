from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="GpuQueue",
            fields=[("key", models.CharField(max_length=320, primary_key=True, serialize=False))],
            options={"verbose_name": "queue", "abstract": False, "managed": False, "default_permissions": ()},
        ),
    ]
