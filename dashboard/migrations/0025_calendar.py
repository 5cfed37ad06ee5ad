from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0024_team")]

    operations = [
        migrations.CreateModel(
            name="Maintenance",
            fields=[("key", models.CharField(max_length=320, primary_key=True, serialize=False))],
            options={"abstract": False, "managed": False, "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="GpuReservation",
            fields=[("key", models.CharField(max_length=320, primary_key=True, serialize=False))],
            options={"verbose_name": "reservation", "abstract": False, "managed": False, "default_permissions": ()},
        ),
    ]
